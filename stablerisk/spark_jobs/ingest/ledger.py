"""The ledger: which source files are stored, and in which Parquet files. It changes at once, and the tables follow."""

from pydantic import BaseModel
from upath import UPath

from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, bucket_in_name
from stablerisk.shared.storage.files import read_bytes, remove, write_bytes
from stablerisk.shared.storage.tables import FileSizes
from stablerisk.spark_jobs.ingest.audit import Tally
from stablerisk.spark_jobs.ingest.schemas import SCHEMAS

_NAME = "ledger.json"


class Ledger(BaseModel):
    buckets: int = 0
    # By the source file's id.
    tallies: dict[str, Tally] = {}
    plain_bytes: dict[str, int] = {}
    # By table.
    files: dict[str, FileSizes] = {}

    @classmethod
    def open(cls, folder: UPath) -> "Ledger":
        """An empty ledger if a file that it names is lost, so that the source is read again."""
        try:
            ledger = cls.model_validate_json(read_bytes(folder / _NAME) or b"{}")
        except ValueError:
            return cls()
        present = {table: tables.files_present(folder / table) for table in ledger.files}
        is_whole = all(files.items() <= present[table].items() for table, files in ledger.files.items())
        return ledger if is_whole else cls()

    def save(self, folder: UPath) -> None:
        write_bytes(folder / _NAME, self.model_dump_json().encode())

    def bucket_files(self, folder: UPath, count: int) -> list[Bucket]:
        buckets = [Bucket(number) for number in range(count)]
        for table in SCHEMAS:
            for name in self.files.get(table, ()):
                buckets[bucket_in_name(name)].files.setdefault(table, []).append(folder / table / name)
        return buckets

    def delete_other_files(self, folder: UPath) -> None:
        """Those of failed attempts, and of tables' versions before the last. The last stays for those who read it."""
        for table in self.files:
            committed = tables.committed_files(folder / table) if tables.exists(folder / table) else {}
            for name in tables.files_present(folder / table).keys() - self.files[table].keys() - committed.keys():
                remove(folder / table / name)
