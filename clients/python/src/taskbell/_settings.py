"""Reads the server URLs, the app and the gateway token from arguments or the environment."""

import hmac
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

log = logging.getLogger("taskbell")

MIN_TOKEN_CHARS = 16
ENDPOINTS = {"ws": "socket", "wss": "socket", "http": "messages", "https": "messages"}


class Token:
    """A gateway token. It computes HMAC proofs and never exposes its text."""

    def __init__(self, text: str) -> None:
        if len(text.strip()) < MIN_TOKEN_CHARS:
            raise ValueError(f"the gateway's token must have {MIN_TOKEN_CHARS} characters or more")
        self._keyed = hmac.new(text.strip().encode(), digestmod="sha256")

    def proof(self, *parts: str) -> str:
        digest = self._keyed.copy()
        digest.update("\n".join(parts).encode())
        return digest.hexdigest()

    def is_same(self, other: "Token") -> bool:
        return self.proof() == other.proof()


class Tokens:
    """The app's token, which may change while the worker runs if it comes from a file."""

    def __init__(self, newest: Token, file: Path | None = None) -> None:
        self.accepted: Token | None = None
        self._newest = newest
        self._file = file
        self._is_readable = True

    def candidates(self) -> list[Token]:
        """Returns the current token, then the last accepted one, which a server may still use."""
        if self._file:
            try:
                self._newest, self._is_readable = read_token(self._file), True
            except (OSError, ValueError):
                if self._is_readable:
                    log.warning("cannot read a token in %s; keeping the last one", self._file)
                self._is_readable = False
        if self.accepted and not self.accepted.is_same(self._newest):
            return [self._newest, self.accepted]
        return [self._newest]

    def may_be_changing(self) -> bool:
        """Whether a rejection may only mean that the token file has not been updated yet."""
        return self._file is not None and self.accepted is not None


def read_token(file: Path) -> Token:
    return Token(file.read_text(encoding="utf-8-sig"))


@dataclass(frozen=True)
class Settings:
    urls: list[str]
    app: str
    tokens: Tokens


def read_env(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def find_settings(
    servers: str | Sequence[str] | None = None,
    app: str | None = None,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
) -> Settings:
    return Settings(find_urls(servers), find_app(app), find_token(token, token_file))


def find_app(app: str | None) -> str:
    app = (app or "").strip() or read_env("TASKBELL_APP")
    if not app:
        raise ValueError("no app: give `app`, or set TASKBELL_APP")
    return app


def find_token(text: str | None, file: str | os.PathLike[str] | None) -> Tokens:
    if text is None and file is None:
        text, file = read_env("TASKBELL_GATEWAY_TOKEN"), read_env("TASKBELL_GATEWAY_TOKEN_FILE")
    if text is not None and file is not None:
        raise ValueError("there is both a token and a token file: give one")
    if file is not None:
        # Make it absolute, because a handler may change the working directory.
        path = Path(file).absolute()
        return Tokens(read_token(path), path)
    if text is None:
        raise ValueError(
            "no token: give `token` or `token_file`, "
            "or set TASKBELL_GATEWAY_TOKEN or TASKBELL_GATEWAY_TOKEN_FILE"
        )
    return Tokens(Token(text))


def find_urls(servers: str | Sequence[str] | None) -> list[str]:
    servers = servers or read_env("TASKBELL_GATEWAY_URL") or ""
    listed = servers if isinstance(servers, str) else ",".join(servers)
    urls = [endpoint(url) for url in listed.replace(",", " ").split()]
    if not urls:
        raise ValueError("no server: give its URL, or set TASKBELL_GATEWAY_URL")
    return list(dict.fromkeys(urls))


def endpoint(url: str) -> str:
    # URLs are logged, so reject one that may contain a secret, and do not quote it.
    if re.search("[@?#]", url):
        raise ValueError("a server's URL takes no user, password, query or fragment")
    parts = urlsplit(url)
    if parts.scheme not in ENDPOINTS or not parts.hostname or parts.port == 0:
        raise ValueError("a server's URL is ws://, wss://, http:// or https://, and host:port")
    prefix = re.sub(r"(/gateway/v1(/socket|/messages)?)?/*$", "", parts.path)
    return f"{parts.scheme}://{parts.netloc}{prefix}/gateway/v1/{ENDPOINTS[parts.scheme]}"
