"""What the Python client makes of its settings, with no server."""

import asyncio
import os
import unittest
from collections.abc import Iterator
from unittest.mock import patch

from taskbell import Run, Snooze, Worker
from taskbell._settings import find_urls

TOKEN = "0123456789abcdef"


class Settings(unittest.TestCase):
    def test_urls_as_people_write_them(self) -> None:
        socket = "ws://bell:8420/gateway/v1/socket"
        for url in ["ws://bell:8420", " WS://bell:8420/ ", socket, f"{socket}, ws://bell:8420,"]:
            self.assertEqual(find_urls(url), [socket])
        self.assertEqual(find_urls(["https://[::1]/b/"]), ["https://[::1]/b/gateway/v1/messages"])

    def test_a_bad_setting_is_named_and_no_secret_is_repeated(self) -> None:
        for url, app, token, cause in [
            (None, "shop", TOKEN, "TASKBELL_GATEWAY_URL"),
            ("bell:8420", "shop", TOKEN, "ws://"),
            ("ws://bell:port", "shop", TOKEN, "Port"),
            ("ws://shop:hunter2@bell", "shop", TOKEN, "no user"),
            ("ws://bell", " ", TOKEN, "TASKBELL_APP"),
            ("ws://bell", "shop", None, "TASKBELL_GATEWAY_TOKEN"),
            ("ws://bell", "shop", "hunter2", "16 characters"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(ValueError, cause) as raised:
                Worker(url, app=app, token=token)
            self.assertNotIn("hunter2", str(raised.exception))

    def test_an_argument_wins_over_variables_that_clash(self) -> None:
        with patch.dict(os.environ, TASKBELL_GATEWAY_TOKEN=TOKEN, TASKBELL_GATEWAY_TOKEN_FILE="f"):
            self.assertRaisesRegex(ValueError, "give one", Worker, "ws://bell", app="shop")
            Worker("ws://bell", app="shop", token=TOKEN)

    def test_handlers_that_could_not_work_are_refused(self) -> None:
        def generator(run: Run) -> Iterator[None]:
            yield

        worker = Worker("ws://bell", app="shop", token=TOKEN)
        self.assertRaisesRegex(ValueError, "no handler", asyncio.run, worker.serve())
        self.assertRaisesRegex(TypeError, "name the type", worker.handler, print)
        self.assertRaisesRegex(TypeError, "yields", worker.handler("job"), generator)
        worker.handler("job")(print)
        self.assertRaisesRegex(ValueError, "already", worker.handler("JOB "), print)
        self.assertRaisesRegex(TypeError, "JSON", worker.recurring, "job", "@daily", data={1})
        self.assertRaisesRegex(ValueError, "0 or more", Snooze, -1)


unittest.main()
