"""The HTTP API and the worker of a shop. See docs/guides/order-timeout.md."""

import logging
import os
import threading
from datetime import timedelta

from flask import Flask, request
from flask.typing import ResponseReturnValue
from sqlalchemy import create_engine
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import sessionmaker
from waitress.server import create_server

import orders
import taskbell

TIME_TO_PAY = timedelta(seconds=int(os.environ.get("SECONDS_TO_PAY", "1800")))

engine = create_engine(os.environ["DATABASE_URL"], pool_pre_ping=True)
Session = sessionmaker(engine, expire_on_commit=False)
app = Flask(__name__)
worker = taskbell.Worker()


@worker.handler("order.close")
def close(run: taskbell.Run) -> None:
    with Session() as db:
        orders.close(db, run)


@app.post("/orders")
def place() -> ResponseReturnValue:
    match request.get_json():
        case {"item": str(item), "quantity": int(quantity)} if quantity > 0:
            with Session() as db:
                return as_json(orders.place(db, item, quantity, TIME_TO_PAY)), 201
    return {"detail": "an order needs an item and a positive quantity"}, 400


@app.post("/orders/<int:order_id>/payment")
def pay(order_id: int) -> ResponseReturnValue:
    with Session() as db:
        order = orders.pay(db, order_id)
    if order.state != "paid":
        return {"detail": "the order is closed"}, 409
    return as_json(order)


@app.get("/orders/<int:order_id>")
def get(order_id: int) -> ResponseReturnValue:
    with Session() as db:
        return as_json(db.get_one(orders.Order, order_id))


@app.errorhandler(NoResultFound)
def no_such_order(_: NoResultFound) -> ResponseReturnValue:
    return {"detail": "no such order"}, 404


@app.errorhandler(orders.OutOfStock)
def out_of_stock(_: orders.OutOfStock) -> ResponseReturnValue:
    return {"detail": "out of stock"}, 409


def as_json(order: orders.Order) -> dict[str, object]:
    return {"id": order.id, "item": order.item, "quantity": order.quantity, "state": order.state}


def main() -> None:
    logging.basicConfig(level=logging.INFO)
    with Session() as db:
        orders.create_tables(db)
    server = create_server(app, listen=os.environ.get("LISTEN", "127.0.0.1:8080"))
    server.print_listen("listening on {}:{}")
    threading.Thread(target=server.run, daemon=True).start()
    # The worker needs the main thread to see SIGTERM and let its handlers finish.
    worker.run()


if __name__ == "__main__":
    main()
