"""The size of an exported C header on a Cortex-M4: python benchmarks/export_size.py

It needs `arm-none-eabi-gcc` and newlib on the path, as Debian's gcc-arm-none-eabi gives them.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kernelmesh.embedded import Learner
from kernelmesh.export.formula import formula_of
from kernelmesh.export.header import to_header
from kernelmesh.member.shared_model import SharedModel

COMPILE = "arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
PROGRAM = '#include "model.h"\nfloat predict(const float *x) { return model_predict(x); }\n'

print("inputs  flash bytes  stack bytes")
for width in (2, 8, 32):
    inputs = np.random.default_rng(0).normal(size=(500, width))
    learner = Learner.from_samples(inputs, np.sin(inputs).sum(axis=1))
    learner.learn_many(inputs, np.sin(inputs).sum(axis=1))
    learner.settle()
    formula = formula_of(learner.model, SharedModel.of(learner._node.ledger))
    with TemporaryDirectory() as folder:
        Path(folder, "model.h").write_text(to_header(formula, "model"))
        Path(folder, "main.c").write_text(PROGRAM)
        subprocess.run([*COMPILE.split(), "-fstack-usage", "-c", "main.c"], cwd=folder, check=True)
        sizes = subprocess.check_output(["arm-none-eabi-size", "main.o"], cwd=folder, text=True)
        frames = Path(folder, "main.su").read_text().splitlines()
    flash, stack = int(sizes.split()[6]), sum(int(each.split()[-2]) for each in frames)
    print(f"{width:6}  {flash:11,}  {stack:11,}")
