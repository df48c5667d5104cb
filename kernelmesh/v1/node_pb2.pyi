from google.protobuf import struct_pb2 as _struct_pb2
from kernelmesh.v1 import model_pb2 as _model_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("schema", "method", "model_digest", "schemas")
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    SCHEMAS_FIELD_NUMBER: _ClassVar[int]
    schema: _model_pb2.Schema
    method: str
    model_digest: str
    schemas: _containers.RepeatedCompositeFieldContainer[_model_pb2.Schema]
    def __init__(self, schema: _Optional[_Union[_model_pb2.Schema, _Mapping]] = ..., method: _Optional[str] = ..., model_digest: _Optional[str] = ..., schemas: _Optional[_Iterable[_Union[_model_pb2.Schema, _Mapping]]] = ...) -> None: ...

class PackedRows(_message.Message):
    __slots__ = ("inputs", "labels", "ids", "model_digest", "times", "sites", "refuse_if_revised")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    REFUSE_IF_REVISED_FIELD_NUMBER: _ClassVar[int]
    inputs: bytes
    labels: bytes
    ids: _containers.RepeatedScalarFieldContainer[str]
    model_digest: str
    times: bytes
    sites: _containers.RepeatedScalarFieldContainer[str]
    refuse_if_revised: bool
    def __init__(self, inputs: _Optional[bytes] = ..., labels: _Optional[bytes] = ..., ids: _Optional[_Iterable[str]] = ..., model_digest: _Optional[str] = ..., times: _Optional[bytes] = ..., sites: _Optional[_Iterable[str]] = ..., refuse_if_revised: bool = ...) -> None: ...

class Samples(_message.Message):
    __slots__ = ("records", "packed", "producer", "sequence", "return_predictions", "bookmark")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    PRODUCER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    RETURN_PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    BOOKMARK_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Struct]
    packed: PackedRows
    producer: str
    sequence: int
    return_predictions: bool
    bookmark: bytes
    def __init__(self, records: _Optional[_Iterable[_Union[_struct_pb2.Struct, _Mapping]]] = ..., packed: _Optional[_Union[PackedRows, _Mapping]] = ..., producer: _Optional[str] = ..., sequence: _Optional[int] = ..., return_predictions: bool = ..., bookmark: _Optional[bytes] = ...) -> None: ...

class ProgressRequest(_message.Message):
    __slots__ = ("producer",)
    PRODUCER_FIELD_NUMBER: _ClassVar[int]
    producer: str
    def __init__(self, producer: _Optional[str] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("sequence", "bookmark")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BOOKMARK_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    bookmark: bytes
    def __init__(self, sequence: _Optional[int] = ..., bookmark: _Optional[bytes] = ...) -> None: ...

class Rejection(_message.Message):
    __slots__ = ("row", "reason")
    ROW_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    row: int
    reason: str
    def __init__(self, row: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class Warning(_message.Message):
    __slots__ = ("kind", "input", "text", "rows")
    KIND_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    input: str
    text: str
    rows: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, kind: _Optional[str] = ..., input: _Optional[str] = ..., text: _Optional[str] = ..., rows: _Optional[_Iterable[int]] = ...) -> None: ...

class Predictions(_message.Message):
    __slots__ = ("values", "labels", "lower", "upper", "probabilities", "shared_values", "warnings", "outputs", "alarms", "culprits")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LOWER_FIELD_NUMBER: _ClassVar[int]
    UPPER_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    SHARED_VALUES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ALARMS_FIELD_NUMBER: _ClassVar[int]
    CULPRITS_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    labels: _containers.RepeatedScalarFieldContainer[str]
    lower: _containers.RepeatedScalarFieldContainer[float]
    upper: _containers.RepeatedScalarFieldContainer[float]
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    shared_values: _containers.RepeatedScalarFieldContainer[float]
    warnings: _containers.RepeatedCompositeFieldContainer[Warning]
    outputs: int
    alarms: _containers.RepeatedScalarFieldContainer[bool]
    culprits: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[float]] = ..., labels: _Optional[_Iterable[str]] = ..., lower: _Optional[_Iterable[float]] = ..., upper: _Optional[_Iterable[float]] = ..., probabilities: _Optional[_Iterable[float]] = ..., shared_values: _Optional[_Iterable[float]] = ..., warnings: _Optional[_Iterable[_Union[Warning, _Mapping]]] = ..., outputs: _Optional[int] = ..., alarms: _Optional[_Iterable[bool]] = ..., culprits: _Optional[_Iterable[int]] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("accepted", "learned", "duplicate", "rejections", "predictions", "unverified", "model_digest")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    LEARNED_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    REJECTIONS_FIELD_NUMBER: _ClassVar[int]
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    UNVERIFIED_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    accepted: int
    learned: int
    duplicate: bool
    rejections: _containers.RepeatedCompositeFieldContainer[Rejection]
    predictions: Predictions
    unverified: bool
    model_digest: str
    def __init__(self, accepted: _Optional[int] = ..., learned: _Optional[int] = ..., duplicate: bool = ..., rejections: _Optional[_Iterable[_Union[Rejection, _Mapping]]] = ..., predictions: _Optional[_Union[Predictions, _Mapping]] = ..., unverified: bool = ..., model_digest: _Optional[str] = ...) -> None: ...

class Explanations(_message.Message):
    __slots__ = ("rejections", "predictions", "baselines", "effects", "inputs", "model_digest")
    REJECTIONS_FIELD_NUMBER: _ClassVar[int]
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    BASELINES_FIELD_NUMBER: _ClassVar[int]
    EFFECTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    rejections: _containers.RepeatedCompositeFieldContainer[Rejection]
    predictions: Predictions
    baselines: _containers.RepeatedScalarFieldContainer[float]
    effects: _containers.RepeatedScalarFieldContainer[float]
    inputs: _containers.RepeatedScalarFieldContainer[float]
    model_digest: str
    def __init__(self, rejections: _Optional[_Iterable[_Union[Rejection, _Mapping]]] = ..., predictions: _Optional[_Union[Predictions, _Mapping]] = ..., baselines: _Optional[_Iterable[float]] = ..., effects: _Optional[_Iterable[float]] = ..., inputs: _Optional[_Iterable[float]] = ..., model_digest: _Optional[str] = ...) -> None: ...

class ModelFileRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ModelFilePiece(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class SharedModelRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SharedModelPiece(_message.Message):
    __slots__ = ("model_file", "contributions")
    MODEL_FILE_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    model_file: bytes
    contributions: bytes
    def __init__(self, model_file: _Optional[bytes] = ..., contributions: _Optional[bytes] = ...) -> None: ...

class AcceptRequest(_message.Message):
    __slots__ = ("site",)
    SITE_FIELD_NUMBER: _ClassVar[int]
    site: str
    def __init__(self, site: _Optional[str] = ...) -> None: ...

class AcceptReply(_message.Message):
    __slots__ = ("sites",)
    SITES_FIELD_NUMBER: _ClassVar[int]
    sites: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sites: _Optional[_Iterable[str]] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("brief",)
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    brief: bool
    def __init__(self, brief: bool = ...) -> None: ...

class PeerStatus(_message.Message):
    __slots__ = ("name", "updates_behind", "silent_seconds", "generation")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UPDATES_BEHIND_FIELD_NUMBER: _ClassVar[int]
    SILENT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    name: str
    updates_behind: int
    silent_seconds: float
    generation: int
    def __init__(self, name: _Optional[str] = ..., updates_behind: _Optional[int] = ..., silent_seconds: _Optional[float] = ..., generation: _Optional[int] = ...) -> None: ...

class ContributionStatus(_message.Message):
    __slots__ = ("origin", "samples", "updates", "weight", "suspect", "retired", "via", "reason", "generation")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    SUSPECT_FIELD_NUMBER: _ClassVar[int]
    RETIRED_FIELD_NUMBER: _ClassVar[int]
    VIA_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    origin: str
    samples: int
    updates: int
    weight: float
    suspect: bool
    retired: bool
    via: str
    reason: str
    generation: int
    def __init__(self, origin: _Optional[str] = ..., samples: _Optional[int] = ..., updates: _Optional[int] = ..., weight: _Optional[float] = ..., suspect: bool = ..., retired: bool = ..., via: _Optional[str] = ..., reason: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("name", "method", "model_digest", "samples", "peers_connected", "origins", "shared_digest", "payload_bits", "loss", "network_loss", "wire_bytes", "messages_sent", "messages_received", "cpu_seconds", "busy", "settling", "problems", "peers", "contributions", "gauges", "scored", "dropped", "state_bytes", "generation")
    NAME_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    PEERS_CONNECTED_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    SHARED_DIGEST_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_BITS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    NETWORK_LOSS_FIELD_NUMBER: _ClassVar[int]
    WIRE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_SENT_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BUSY_FIELD_NUMBER: _ClassVar[int]
    SETTLING_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    GAUGES_FIELD_NUMBER: _ClassVar[int]
    SCORED_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    STATE_BYTES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    name: str
    method: str
    model_digest: str
    samples: int
    peers_connected: int
    origins: int
    shared_digest: str
    payload_bits: int
    loss: float
    network_loss: float
    wire_bytes: int
    messages_sent: int
    messages_received: int
    cpu_seconds: float
    busy: bool
    settling: bool
    problems: _containers.RepeatedScalarFieldContainer[str]
    peers: _containers.RepeatedCompositeFieldContainer[PeerStatus]
    contributions: _containers.RepeatedCompositeFieldContainer[ContributionStatus]
    gauges: _containers.RepeatedCompositeFieldContainer[Gauge]
    scored: int
    dropped: _containers.RepeatedCompositeFieldContainer[Dropped]
    state_bytes: int
    generation: int
    def __init__(self, name: _Optional[str] = ..., method: _Optional[str] = ..., model_digest: _Optional[str] = ..., samples: _Optional[int] = ..., peers_connected: _Optional[int] = ..., origins: _Optional[int] = ..., shared_digest: _Optional[str] = ..., payload_bits: _Optional[int] = ..., loss: _Optional[float] = ..., network_loss: _Optional[float] = ..., wire_bytes: _Optional[int] = ..., messages_sent: _Optional[int] = ..., messages_received: _Optional[int] = ..., cpu_seconds: _Optional[float] = ..., busy: bool = ..., settling: bool = ..., problems: _Optional[_Iterable[str]] = ..., peers: _Optional[_Iterable[_Union[PeerStatus, _Mapping]]] = ..., contributions: _Optional[_Iterable[_Union[ContributionStatus, _Mapping]]] = ..., gauges: _Optional[_Iterable[_Union[Gauge, _Mapping]]] = ..., scored: _Optional[int] = ..., dropped: _Optional[_Iterable[_Union[Dropped, _Mapping]]] = ..., state_bytes: _Optional[int] = ..., generation: _Optional[int] = ...) -> None: ...

class Dropped(_message.Message):
    __slots__ = ("cause", "count")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    cause: str
    count: int
    def __init__(self, cause: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class Gauge(_message.Message):
    __slots__ = ("name", "label", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    label: str
    value: float
    def __init__(self, name: _Optional[str] = ..., label: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...

class RetireRequest(_message.Message):
    __slots__ = ("name", "force")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    force: bool
    def __init__(self, name: _Optional[str] = ..., force: bool = ...) -> None: ...

class RetireReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReviseRequest(_message.Message):
    __slots__ = ("add", "remove", "add_classes", "settings", "sample", "dry_run")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ADD_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    ADD_CLASSES_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    add: _containers.RepeatedCompositeFieldContainer[_model_pb2.Input]
    remove: _containers.RepeatedScalarFieldContainer[str]
    add_classes: _containers.RepeatedScalarFieldContainer[str]
    settings: _containers.ScalarMap[str, str]
    sample: _containers.RepeatedCompositeFieldContainer[_model_pb2.NamedArray]
    dry_run: bool
    def __init__(self, add: _Optional[_Iterable[_Union[_model_pb2.Input, _Mapping]]] = ..., remove: _Optional[_Iterable[str]] = ..., add_classes: _Optional[_Iterable[str]] = ..., settings: _Optional[_Mapping[str, str]] = ..., sample: _Optional[_Iterable[_Union[_model_pb2.NamedArray, _Mapping]]] = ..., dry_run: bool = ...) -> None: ...

class ForgetRequest(_message.Message):
    __slots__ = ("since", "until", "drop_older", "dry_run")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    DROP_OLDER_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    since: float
    until: float
    drop_older: bool
    dry_run: bool
    def __init__(self, since: _Optional[float] = ..., until: _Optional[float] = ..., drop_older: bool = ..., dry_run: bool = ...) -> None: ...

class Changes(_message.Message):
    __slots__ = ("changes",)
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, changes: _Optional[_Iterable[str]] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    def __init__(self, key: _Optional[bytes] = ...) -> None: ...

class BackupPiece(_message.Message):
    __slots__ = ("data", "key_directory")
    DATA_FIELD_NUMBER: _ClassVar[int]
    KEY_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    key_directory: str
    def __init__(self, data: _Optional[bytes] = ..., key_directory: _Optional[str] = ...) -> None: ...
