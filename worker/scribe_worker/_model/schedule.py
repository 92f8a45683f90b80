"""When a recurring job runs."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from scribe_worker._model.validation import DELAY_SECONDS
from scribe_worker.errors import ConfigError

KEY = "schedule"  # The key of a recurring type's one job.


@dataclass(frozen=True)
class Every:
    seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 < self.seconds <= DELAY_SECONDS:
            raise ConfigError("every= must be a positive number of seconds.")

    def first(self, now: datetime) -> datetime:
        return now

    def following(self, began: datetime, ended: datetime) -> datetime:
        return began + timedelta(seconds=self.seconds)

    def __str__(self) -> str:
        return f"every {self.seconds:g} s"


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: str

    def __post_init__(self) -> None:
        try:
            self.first(datetime(2000, 1, 1, tzinfo=UTC))
        except (CronSimError, StopIteration):
            raise ConfigError(
                f"cron={self.expression!r} is not a cron expression that ever fires; "
                "write one like '30 3 * * *'."
            ) from None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ConfigError(
                f"tz={self.zone!r} is not a time zone; use a name like 'Europe/Paris'."
            ) from None

    def first(self, now: datetime) -> datetime:
        return next(CronSim(self.expression, now.astimezone(ZoneInfo(self.zone)))).astimezone(UTC)

    def following(self, began: datetime, ended: datetime) -> datetime:
        return self.first(ended)

    def __str__(self) -> str:
        return f"cron {self.expression} {self.zone}"


Schedule = Every | Cron
