"""Runs one attempt's actions, and reports what they return or raise."""

import json
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import psycopg
import pymysql
import scheduling
import steps
from databases import Connections, query
from routines import ROUTINES, pass_gate, print_line, say
from values import expand

from taskbell import Cancelled, GiveUp, Run, ShardResult, Snooze, StepUnknown, Suspended

MODIFIERS = {"attempt", "shard", "via", "report", "with_checkpoint"}
MODIFIERS |= {"work", "value", "in_transaction", "for"}


class Actions:
    def __init__(self, run: Run, results: Sequence[ShardResult] = ()) -> None:
        self.run = run
        self.results = results
        self.connections = Connections(run.task_id)

    def perform_part(self, part: str) -> None:
        say("started", self.run)
        try:
            self.perform_all(self.run.data.get(part, []))
        finally:
            self.connections.close()
            say("ended", self.run)

    def perform_all(self, actions: list[Any]) -> None:
        place = {"attempt": self.run.attempt, "shard": self.run.shard.index}
        for given in actions:
            action = {given: None} if isinstance(given, str) else given
            if any(action.get(key, own) != own for key, own in place.items()):
                continue
            if "report" in action:
                self.report(action)
            else:
                self.perform(action)

    def report(self, action: dict[str, Any]) -> None:
        try:
            report = {"returns": self.perform(action)}
        except (Exception, Cancelled, Suspended) as error:
            report = {"raises": kind_of(error), "message": str(error)}
        print_line(f"report {self.run.task_id} {action['report']} {json.dumps(report)}")

    def perform(self, action: dict[str, Any]) -> Any:
        (verb,) = action.keys() - MODIFIERS
        run, argument = self.run, action[verb]
        match verb:
            case "log":
                run.log(argument)
            case "fail":
                raise ValueError(argument)
            case "give_up":
                raise GiveUp(argument)
            case "snooze":
                raise Snooze(argument)
            case "sleep":
                run.sleep(argument)
            case "gate":
                pass_gate(argument, run)
            case "checkpoint":
                run.checkpoint(expand(argument))
            case "group":
                return run.group
            case "last_checkpoint":
                return run.last_checkpoint
            case "set_result":
                run.set_result(expand(argument))
            case "results":
                fields = ["shard", "outcome", "error", "result"]
                return [{name: getattr(one, name) for name in fields} for one in self.results]
            case "count_results":
                return {
                    "in_order": sum(one.shard == at for at, one in enumerate(self.results)),
                    "characters": sum(len(one.result) for one in self.results),
                }
            case "outside":
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(self.perform_all, argument).result()
            case _ if verb in ROUTINES:
                ROUTINES[verb](run)
            case _ if verb in steps.VERBS:
                connect = partial(self.connection_for, action)
                return steps.perform(run, verb, action, connect, self.perform_all)
            case _:
                return self.perform_on(self.connection_for(action), verb, action)
        return None

    def connection_for(self, action: dict[str, Any]) -> Any:
        return self.connections.get(action.get("via", self.run.data.get("via", "app")))

    def perform_on(self, connection: Any, verb: str, action: dict[str, Any]) -> Any:
        run, argument = self.run, action[verb]
        match verb:
            case "sql":
                return query(connection, argument)
            case "effect":
                values = f"'{run.task_id}', {run.round}, {run.shard.index}, {run.attempt}"
                query(connection, f"INSERT INTO Effect VALUES ({values})")
            case "join":
                # The client follows a transaction from its first write.
                pass
            case "commit":
                connection.commit()
            case "rollback":
                connection.rollback()
            case "complete":
                run.complete(connection)
            case "mark_checkpoint":
                run.checkpoint(argument, connection=connection)
            case "transaction" if "with_checkpoint" in action:
                with run.transaction(connection, checkpoint=action["with_checkpoint"]):
                    self.perform_all(argument)
            case "transaction":
                with run.transaction(connection):
                    self.perform_all(argument)
            case _:
                return scheduling.perform(verb, expand(argument), connection, run.task_id)
        return None


def kind_of(error: BaseException) -> str:
    match error:
        case Cancelled():
            return "cancelled"
        case Suspended():
            return "suspended"
        case StepUnknown():
            return "unknown"
        case ValueError() | TypeError():
            return "invalid"
        case pymysql.Error() | psycopg.Error() | sqlite3.Error():
            return "driver"
    return "refusal"
