"""Real tools, which note each time that they run."""

import asyncio
import time

from pydantic import BaseModel

BOOKINGS = []
BOOK = ["tools.book.description=Books.", f"tools.book.function={__name__}:book"]


class Guest(BaseModel):
    name: str


def book(people: int, seconds: float = 0.2):
    BOOKINGS.append(people)
    time.sleep(seconds)
    return {"booked": people}


async def greet(guest: Guest):
    await asyncio.sleep(0.05)
    return f"Hello, {guest['name']}"


def crash():
    raise KeyError("no such table")
