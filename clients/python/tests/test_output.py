"""The buffer between a handler's log lines and the gateway."""

import re
import threading

import pytest

from taskbell._errors import Disconnected
from taskbell._output import Output
from taskbell._values import encode

KI, MI = 1024, 1024 * 1024


class Gateway:
    def __init__(self):
        self.messages = []
        self.on_call = lambda: None

    def call(self, kind, body):
        self.on_call()
        self.messages.append(body)

    call_with_retry = call

    @property
    def lines(self):
        return [line for message in self.messages for line in message["lines"]]


@pytest.fixture
def gateway():
    return Gateway()


@pytest.fixture
def output(gateway):
    return Output("1", gateway)


def write(output, start, end):
    """Each line counts as 128 characters, so 32 Ki of them fill the buffer."""
    lines = [f"{number:0102}" for number in range(start, end)]
    for line in lines:
        output.write(line)
    return lines


def counted(lines):
    return sum(len(line) + 26 for line in lines)


def test_a_quiet_run_sends_at_most_one_message(output, gateway):
    output.flush()
    output.finish()
    assert gateway.messages == []
    output.write("one\n\ntwo")
    output.write("")
    output.set_progress(1, 2)
    output.finish()
    assert gateway.messages == [
        {"run_id": "1", "lines": ["one", "", "two", ""], "progress": {"done": 1, "total": 2}}
    ]


@pytest.mark.parametrize("count", [5000, 32 * KI])
def test_a_burst_arrives_whole_and_in_order(output, gateway, count):
    lines = write(output, 0, count)
    output.finish()
    assert gateway.lines == lines


def test_a_flood_keeps_its_start_and_its_end(output, gateway):
    lines = write(output, 0, 32 * KI + 7000)
    output.finish()
    assert gateway.lines == [*lines[: 16 * KI], "… 7000 lines were left out …", *lines[-16 * KI :]]


def test_a_flood_between_flushes_accounts_for_every_line(output, gateway):
    for start in range(0, 200_000, 40_000):
        write(output, start, start + 40_000)
        output.flush()
    output.finish()
    expected = 0
    for line in gateway.lines:
        if gap := re.fullmatch(r"… (\d+) lines were left out …", line):
            expected += int(gap[1])
        else:
            assert int(line) == expected
            expected += 1
    assert (expected, int(gateway.lines[-1])) == (200_000, 199_999)


@pytest.mark.parametrize("line", ["", "\0" * 16_384, "🔔" * 16_384], ids=["empty", "nul", "emoji"])
def test_messages_are_bounded(output, gateway, line):
    lines = [line] * (MI // counted([line]))
    output.write("\n".join(lines) + "\n")
    output.finish()
    assert gateway.lines == lines
    assert max(counted(message["lines"]) for message in gateway.messages) <= 64 * KI
    assert max(len(encode(message)) for message in gateway.messages) < MI


def test_a_flush_sends_a_bounded_amount(output, gateway):
    lines = write(output, 0, 20_000)
    output.flush()
    assert gateway.lines == lines[: 8 * KI]


def test_a_flush_does_not_chase_a_steady_writer(output, gateway):
    gateway.on_call = lambda: output.write("next")
    output.write("first")
    output.flush()
    assert gateway.lines == ["first"]


def test_a_flush_does_not_wait_for_finish(output, gateway):
    flusher, waited = threading.Thread(target=output.flush), []

    def flush_meanwhile():
        flusher.start()
        flusher.join(5)
        waited.append(flusher.is_alive())

    gateway.on_call = flush_meanwhile
    output.write("last")
    output.finish()
    assert waited == [False]


def test_finish_ends_although_lines_keep_coming(output, gateway):
    lines = write(output, 0, 5000)
    gateway.on_call = lambda: len(gateway.messages) < 100 and write(output, 0, 1000)
    output.finish()
    assert gateway.lines == lines


def test_a_disconnect_loses_and_repeats_nothing(output, gateway):
    lines = write(output, 0, 5000)

    def disconnect():
        if len(gateway.messages) == 1:
            output.set_progress(1, 2)
        elif len(gateway.messages) == 2:
            lines.extend(write(output, len(lines), len(lines) + 10))
            raise Disconnected("the session ended")

    gateway.on_call = disconnect
    output.flush()
    output.flush()
    gateway.on_call = lambda: None
    output.finish()
    assert gateway.lines == lines
    assert gateway.messages[2]["progress"] == {"done": 1, "total": 2}


def test_a_long_line_arrives_whole(output, gateway):
    line = "x" + "🔔" * 50_000
    output.write(line)
    output.finish()
    assert "".join(gateway.lines) == line
    assert max(map(len, gateway.lines)) == 16_384
