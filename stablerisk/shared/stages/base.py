"""A stage takes a frozen request and returns a typed result."""

from typing import ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from stablerisk.shared.storage.workspace import stage_key

Engine = Literal["spark", "ray"]


class Result(BaseModel):
    """A stage's answer, or a part of one."""

    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="constants", defer_build=True)


class Input(BaseModel):
    """A part of a request. Its folders are relative to the workspace, so that a moved workspace keeps its keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


ResultType = TypeVar("ResultType", bound=Result)


class Request(Input, Generic[ResultType]):
    """Everything that decides a stage's result, and nothing else."""

    stage: ClassVar[str]
    engine: ClassVar[Engine]
    result_type: ClassVar[type[Result]]
    # The tables and files that the stage leaves in its folder. If one is missing or damaged, the stage runs again.
    products: ClassVar[tuple[str, ...]] = ()

    @property
    def key(self) -> str:
        return stage_key(self.stage, self.model_dump(mode="json"))
