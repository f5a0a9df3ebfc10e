"""Labelled word crops from LMDBs and label files. Importing this does not import torch."""

from .dataset import WordDataset
from .formats.lmdb_writer import write_lmdb
from .sheet import contact_sheet
from .skipped import Skipped, describe_skipped

__all__ = ["Skipped", "WordDataset", "contact_sheet", "describe_skipped", "write_lmdb"]
