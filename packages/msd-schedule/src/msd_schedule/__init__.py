"""Per-token noise schedules for flow-matching models."""

from msd_schedule.calendars import Calendar, CalendarName, CalendarSettings, make_calendar
from msd_schedule.layout import TokenLayout
from msd_schedule.pipelines import step_callback
from msd_schedule.sampling import add_noise, denoise, euler_step
from msd_schedule.training import TrainingState, anchored_state

__all__ = [
    "Calendar",
    "CalendarName",
    "CalendarSettings",
    "TokenLayout",
    "TrainingState",
    "add_noise",
    "anchored_state",
    "denoise",
    "euler_step",
    "make_calendar",
    "step_callback",
]
