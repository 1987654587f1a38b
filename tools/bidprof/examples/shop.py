# SPDX-License-Identifier: GPL-2.0
"""A script to profile. Usage: shop.py [ROUNDS]. It prints `ready`, and at its end the seconds."""

import bz2
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Iterator

Item = tuple[str, int, int]

EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")
COUPONS = {f"item{number}": number % 30 for number in range(0, 40, 3)}


class Cart:
    def __init__(self, email: str, items: list[Item]) -> None:
        self.email, self.items = email, items

    def total(self) -> int:
        return sum(apply_coupon(name, cents) * count for name, cents, count in self.items)


def apply_coupon(name: str, cents: int) -> int:
    for coupon, percent in COUPONS.items():
        if coupon == name:
            return cents * (100 - percent) // 100
    return cents


def make_orders() -> str:
    items = [(f"item{number}", 99 + number * 37 % 900, 1 + number % 3) for number in range(40)]
    return json.dumps([(f"customer{number}@example.com", items) for number in range(20)])


def validate(email: str, items: list[Item]) -> bool:
    return bool(EMAIL.fullmatch(email)) and all(count > 0 for _, _, count in items)


def load_carts(orders: str) -> Iterator[Cart]:
    for email, items in json.loads(orders):
        if validate(email, items):
            yield Cart(email, items)


def format_line(item: Item) -> str:
    name, cents, count = item
    return f"{count:3} x {name:12} {cents / 100:8.2f}"


def render_invoice(cart: Cart) -> str:
    return "\n".join([cart.email, *map(format_line, cart.items), str(cart.total())])


def send_preview(invoice: str) -> None:
    with open(os.memfd_create("outbox"), "wb", buffering=0) as outbox:
        for line in invoice.encode().splitlines()[:10]:
            outbox.write(line)


def archive(invoices: list[str]) -> bytes:
    return bz2.compress("".join(invoices[:4]).encode(), 1)


def checkout(orders: str) -> None:
    invoices = [render_invoice(cart) for cart in load_carts(orders)]
    for invoice in invoices:
        send_preview(invoice)
    archive(invoices)


def main() -> None:
    orders = make_orders()
    print("ready", flush=True)
    start = time.monotonic()
    for _ in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
        checkout(orders)
    print(time.monotonic() - start)


main()
