"""Runs one attempt's steps, and reports what they return or raise."""

import json
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pymysql
import scheduling
from databases import Connections, query
from routines import ROUTINES, pass_gate, print_line, say
from values import expand

from taskbell import Cancelled, GiveUp, Run, ShardResult, Snooze

MODIFIERS = {"attempt", "shard", "via", "report", "with_checkpoint"}


class Steps:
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

    def perform_all(self, steps: list[Any]) -> None:
        place = {"attempt": self.run.attempt, "shard": self.run.shard.index}
        for given in steps:
            step = {given: None} if isinstance(given, str) else given
            if any(step.get(key, own) != own for key, own in place.items()):
                continue
            if "report" in step:
                self.report(step)
            else:
                self.perform(step)

    def report(self, step: dict[str, Any]) -> None:
        try:
            report = {"returns": self.perform(step)}
        except (Exception, Cancelled) as error:
            report = {"raises": kind_of(error), "message": str(error)}
        print_line(f"report {self.run.task_id} {step['report']} {json.dumps(report)}")

    def perform(self, step: dict[str, Any]) -> Any:
        (verb,) = step.keys() - MODIFIERS
        run, argument = self.run, step[verb]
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
            case _:
                connection = self.connections.get(step.get("via", run.data.get("via", "app")))
                return self.perform_on(connection, verb, step)
        return None

    def perform_on(self, connection: Any, verb: str, step: dict[str, Any]) -> Any:
        run, argument = self.run, step[verb]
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
            case "transaction" if "with_checkpoint" in step:
                with run.transaction(connection, checkpoint=step["with_checkpoint"]):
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
        case ValueError() | TypeError():
            return "invalid"
        case pymysql.Error() | sqlite3.Error():
            return "driver"
    return "refusal"
