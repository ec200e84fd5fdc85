"""The actions that schedule, edit and signal tasks."""

from datetime import datetime, timedelta
from typing import Any

import taskbell


def perform(verb: str, argument: Any, connection: Any, default_type: str) -> Any:
    match verb:
        case "schedule":
            fields = keywords({"type": default_type} | argument)
            task_type, data = fields.pop("type"), fields.pop("data", None)
            return describe(taskbell.schedule(connection, task_type, data, **fields))
        case "schedule_many":
            tasks = [taskbell.Task(**keywords({"type": default_type} | one)) for one in argument]
            return [describe(saved) for saved in taskbell.schedule_many(connection, tasks)]
        case "reschedule":
            fields = keywords(argument)
            return taskbell.reschedule(connection, fields.pop("id"), **fields)
        case "pause":
            return taskbell.pause(connection, argument)
        case "resume":
            return taskbell.resume(connection, argument)
        case "delete":
            return taskbell.delete(connection, argument)
        case "signal":
            return taskbell.signal(connection, **argument)
        case "commit_and_wake":
            return taskbell.commit(connection)
    raise NotImplementedError(verb)


def keywords(task: dict[str, Any]) -> dict[str, Any]:
    fields = dict(task)
    fields.update(fields.pop("options", {}))
    if "at" in fields:
        fields["at"] = datetime.fromisoformat(fields["at"].replace("Z", "+00:00"))
    if "after" in fields:
        fields["after"] = timedelta(seconds=fields["after"])
    return fields


def describe(saved: taskbell.Saved) -> dict[str, Any]:
    return {"id": saved.id, "created": saved.created}
