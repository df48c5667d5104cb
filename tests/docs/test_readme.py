from tests.docs.manual import blocks, write_readings
from tests.support.fleet import eventually


def test_the_readme_takes_a_file_to_predictions_at_a_node_that_has_no_samples(reader, tmp_path):
    write_readings(tmp_path)
    _, prepare, use = blocks("../README.md", "sh")
    assert "consensus" in reader.run(prepare)
    for line in blocks("../README.md", "console")[0].replace("$ ", "").splitlines():
        reader.start(line)
    feed, *ask = use.splitlines()
    reader.run(feed)
    eventually(lambda: reader.status(7071)["origins"] == 1)
    assert "shed" in reader.run("\n".join(ask))
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 201
