"""Engines for tests: Spark stages and single fits run in this process; searches, grids and scoring go to Ray."""

from stablerisk.pipeline.engines import Engines
from stablerisk.shared.jobs import execute
from stablerisk.shared.storage.files import read_json


def _without_ray(job):
    from stablerisk.ray_training.fitting.loop import Context
    from stablerisk.ray_training.fitting.store import FileCheckpoint
    from stablerisk.ray_training.stages import contest, explanation, training

    return (
        explanation.run(job)
        if job.stage == "explain"
        else {"train": training, "tick": contest}[job.stage].run(
            job, Context(checkpoint=FileCheckpoint(job.out / "checkpoints"))
        )
    )


class InProcessEngines(Engines):
    def __init__(self):
        super().__init__(keep_idle=True)

    def execute(self, engine, study, folder, log, progress):
        from stablerisk.spark_jobs.stages import run_stage

        needs_ray = not folder.name.startswith(("train", "tick", "explain"))
        if study.spark.master or (engine == "ray" and needs_ray):
            return super().execute(engine, study, folder, log, progress)
        execute(str(folder), run_stage if engine == "spark" else _without_ray)
        return read_json(folder / "result.json")
