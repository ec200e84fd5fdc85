"""One server with an app on each engine, and a worker for each."""

import os
import re
import secrets
import subprocess
from contextlib import ExitStack, closing

import django
import pytest
from django.conf import settings
from support.apps import TOKEN, App, mysql_connection, postgres_connection, wait_for
from support.clients import ASYNC_CLIENTS, CLIENTS, django_settings

import taskbell


@pytest.fixture(scope="session")
def apps(tmp_path_factory):
    program, folder = os.environ["TASKBELL_TEST_SERVER"], tmp_path_factory.mktemp("server")
    name = f"taskbell_python_{secrets.token_hex(6)}"
    apps = {engine: App(engine, name) for engine in ("mysql", "postgres")}
    apps["sqlite"] = App("sqlite", str(folder / "app.db"))
    # With polls this rare, a task runs in time only if its wake-up arrives.
    variables = {"TASKBELL_LISTEN": "127.0.0.1:0", "TASKBELL_POLL_INTERVAL": "1m"}
    for app in apps.values():
        prefix = f"TASKBELL_APPS__{app.engine.upper()}__"
        variables[prefix + "DATABASE_URL"] = app.url(app.engine)
        variables[prefix + "COLUMN_TIME_ZONE"] = app.column_zone
        variables[prefix + "GATEWAY_TOKEN"] = TOKEN
    variables["TASKBELL_APPS__POSTGRES__DATABASE_URL"] += "?search_path=jobs"
    with ExitStack() as stack:
        postgres = stack.enter_context(postgres_connection(autocommit=True))
        postgres.execute(f"CREATE DATABASE {name}")
        stack.callback(postgres.execute, f"DROP DATABASE {name} WITH (FORCE)")
        postgres.execute(f"ALTER DATABASE {name} SET search_path = jobs")
        postgres.execute(f"ALTER DATABASE {name} SET TimeZone = 'America/St_Johns'")
        apps["postgres"].sql("CREATE SCHEMA jobs")
        admin = stack.enter_context(closing(mysql_connection())).cursor()
        admin.execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        stack.callback(admin.execute, f"DROP DATABASE {name}")
        subprocess.run([program, "migrate"], env=variables, check=True)
        log = folder / "server.log"
        output = stack.enter_context(log.open("w"))
        server = subprocess.Popen([program, "server"], env=variables, stdout=output, stderr=output)
        stack.callback(server.wait)
        stack.callback(server.kill)
        address = wait_for(lambda: re.search(r"listening on ([\d.]+:\d+)", log.read_text()))[1]
        for app in apps.values():
            stack.callback(app.connection.close)
            app.sql("CREATE TABLE effect (id varchar(64) PRIMARY KEY)")
            stack.enter_context(app.working(f"ws://{address}"))
        settings.configure(DATABASES=django_settings(apps), USE_TZ=True)
        django.setup()
        yield apps


def use(app):
    taskbell.configure(app.server, app=app.engine, token=TOKEN)
    app.sql("DELETE FROM effect")
    app.sql("DELETE FROM Task")
    return app


@pytest.fixture
def mysql(apps):
    return use(apps["mysql"])


@pytest.fixture
def postgres(apps):
    return use(apps["postgres"])


@pytest.fixture
def sqlite(apps):
    return use(apps["sqlite"])


@pytest.fixture(params=CLIENTS)
def client(request, apps):
    engine, kind = CLIENTS[request.param]
    with closing(kind(use(apps[engine]))) as client:
        yield client


@pytest.fixture(params=ASYNC_CLIENTS)
def async_client(request, apps):
    engine, kind = ASYNC_CLIENTS[request.param]
    return kind(use(apps[engine]))
