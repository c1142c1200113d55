"""Engines for tests of logic: Spark's tasks and single fits run one after another in this process."""

import pickle

from stablerisk.pipeline.engines import Engines
from stablerisk.shared.jobs import execute
from stablerisk.spark_jobs.cluster import SUMMARY, total
from stablerisk.spark_jobs.dispatch import handlers


class _Shuffle:
    def __init__(self, parcels, partitions):
        self.by_address = {address: [] for address in (SUMMARY, *range(partitions))}
        for address, content in parcels:
            self.by_address[address].append(pickle.dumps(content))

    def _received(self, address):
        return list(map(pickle.loads, self.by_address[address]))

    def _each(self, function):
        return [function(number, self._received(number)) for number in self.by_address if number != SUMMARY]

    def summary(self):
        return total(self._received(SUMMARY))

    def gather(self, function):
        return total(self._each(function))

    def send_on(self, function, partitions):
        return _Shuffle((parcel for sent in self._each(function) for parcel in sent), partitions)


class NoCluster:
    """Stands in for `Cluster`, which tests/commands/test_spark.py holds to the same results."""

    cores = 2

    def add_up(self, items, function):
        return total([function(item) for item in items])

    def shuffle(self, items, send, partitions):
        return _Shuffle((parcel for item in items for parcel in send(item)), partitions)


_WITHOUT_SPARK = handlers(lambda _: NoCluster())


class InProcessEngines(Engines):
    def __init__(self):
        super().__init__(keep_idle=True)

    def warm_up_ray(self, settings, workspace):
        """Few tests need Ray, and it starts when the first of them does."""

    def execute(self, job, folder, log):
        if job.request.engine == "spark" and not job.spark.master:
            return execute(str(folder), _WITHOUT_SPARK)
        from tests.without_ray import WITHOUT_RAY

        if type(job.request) in WITHOUT_RAY and not job.ray.address:
            return execute(str(folder), WITHOUT_RAY)
        return super().execute(job, folder, log)
