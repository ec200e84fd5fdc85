"""Places orders, and closes those that are not paid in time."""

from datetime import datetime, timedelta

from sqlalchemy import String, func, insert
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from sqlalchemy.schema import CreateTable

import taskbell


class Base(DeclarativeBase):
    pass


class Stock(Base):
    __tablename__ = "stock"

    item: Mapped[str] = mapped_column(String(64), primary_key=True)
    available: Mapped[int]


class Order(Base):
    """An order is `unpaid` at first, and ends either `paid` or `closed`."""

    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str] = mapped_column(String(64))
    quantity: Mapped[int]
    state: Mapped[str] = mapped_column(String(8))
    placed_at: Mapped[datetime] = mapped_column(server_default=func.now())


class OutOfStock(Exception):
    pass


def create_tables(db: Session) -> None:
    for table in Base.metadata.sorted_tables:
        db.execute(CreateTable(table, if_not_exists=True))
    tea = insert(Stock).values(item="tea", available=100)
    db.execute(tea.prefix_with("IGNORE", dialect="mysql"))
    db.commit()


def place(db: Session, item: str, quantity: int, time_to_pay: timedelta) -> Order:
    """The reservation, the order and its timeout commit together."""
    stock = db.get(Stock, item, with_for_update=True)
    if stock is None or stock.available < quantity:
        raise OutOfStock
    stock.available -= quantity
    order = Order(item=item, quantity=quantity, state="unpaid")
    db.add(order)
    db.flush()  # assigns the order's id
    data = {"order": order.id}
    taskbell.schedule(db, "order.close", data, id=f"close-{order.id}", after=time_to_pay)
    taskbell.commit(db)
    return order


def pay(db: Session, order_id: int) -> Order:
    """Returns the order, which is paid unless it was closed first."""
    order = lock(db, order_id)
    if order.state == "unpaid":
        order.state = "paid"
        taskbell.delete(db, f"close-{order.id}")
    db.commit()
    return order


def close(db: Session, run: taskbell.Run) -> None:
    """These writes commit together with the run's completion, so they happen exactly once."""
    with run.transaction(db):
        order = lock(db, run.data["order"])
        if order.state == "unpaid":
            order.state = "closed"
            stock = db.get_one(Stock, order.item, with_for_update=True)
            stock.available += order.quantity


def lock(db: Session, order_id: int) -> Order:
    """If a payment races with the timeout, the second waits here and sees what the first did."""
    return db.get_one(Order, order_id, with_for_update=True)
