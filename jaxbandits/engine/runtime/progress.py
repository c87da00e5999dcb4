"""A progress bar without side effects on the process."""

from tqdm.auto import tqdm
from tqdm.std import TqdmDefaultWriteLock


class ProgressBar(tqdm):
    """Uses only tqdm's thread lock. Its default lock would also fix the start method of `multiprocessing`."""


ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)
