"""Sends a signal to each task, one at a time. Its arguments are the count and the rate."""

import sys
import time

import app_database
import recorder

import taskbell

count, per_second = map(int, sys.argv[1:])
connection = app_database.connect()
for number in range(count):
    taskbell.signal(connection, f"order-{number:09}", "bank", recorder.now())
    taskbell.commit(connection)
    time.sleep(1 / per_second)
