"""The releases of Spark and Ray that work. `make test-versions` runs the cluster tests at both ends of each range."""

from dataclasses import dataclass

from stablerisk.shared.errors import InputError


@dataclass(frozen=True)
class Releases:
    """
    >>> SPARK.require("3.5.2-amzn-1")
    >>> SPARK.require("3.4.1")
    Traceback (most recent call last):
    stablerisk.shared.errors.InputError: This is Spark 3.4.1, and stablerisk works with Spark 3.5 to 4.3.
    """

    engine: str
    oldest: tuple[int, int]
    newest: tuple[int, int]
    # Ends the sentence that refuses another release.
    where: str = ""

    def __str__(self) -> str:
        ends = dict.fromkeys(f"{major}.{minor}" for major, minor in (self.oldest, self.newest))
        return f"{self.engine} {' to '.join(ends)}"

    def require(self, version: str) -> None:
        major, minor = map(int, version.split(".")[:2])
        if not self.oldest <= (major, minor) <= self.newest:
            raise InputError(f"This is {self.engine} {version}, and stablerisk works with {self}{self.where}.")


SPARK = Releases("Spark", (3, 5), (4, 3))
RAY = Releases("Ray", (2, 52), (2, 61))
# Keeping Ray on loopback relies on names and behaviour that it does not document.
EMBEDDED_RAY = Releases("Ray", (2, 61), (2, 61), " alone, unless the study names a cluster in ray.address")
