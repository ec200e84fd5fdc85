from datetime import timedelta

import orders
from app import Session, app, worker
from taskbell.testing import Kit


def test_only_an_unpaid_order_is_closed(taskbell_kit: Kit) -> None:
    with Session() as db:
        orders.create_tables(db)
    http = app.test_client()
    http.post("/orders", json={"item": "tea", "quantity": 1})
    http.post("/orders", json={"item": "tea", "quantity": 2})
    http.post("/orders/1/payment")

    timeout = taskbell_kit.assert_scheduled("order.close", after=timedelta(minutes=30))
    assert timeout.data == {"order": 2}
    assert taskbell_kit.run(worker, timeout).outcome == "succeeded"

    with Session() as db:
        assert [db.get_one(orders.Order, id).state for id in (1, 2)] == ["paid", "closed"]
        assert db.get_one(orders.Stock, "tea").available == 99
