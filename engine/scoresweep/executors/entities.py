"""A dataset with one row for each entity."""

from scoresweep.executors.memory import MemoryDataset


class EntityDataset(MemoryDataset):
    pass
