"""Run the `jaxbandits` command with an emulated GPU, as in `python -m scripts.emulator run linear --runs 4`."""

from jaxbandits.cli import main
from scripts.emulator.device import emulate_gpu

with emulate_gpu():
    main()
