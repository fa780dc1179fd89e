"""A backend whose trial is a sleep, for measuring everything but the device."""

import math
import os
import time

from fleetsearch import Backend, Product, Shape


def rate(shape: Shape) -> float:
    m, n, k = shape
    return 100 * m / (128 * math.ceil(m / 128)) * n / (128 * math.ceil(n / 128)) * k / (k + 64)


class Sleep(Product):
    def __init__(self, shape: Shape) -> None:
        self.seconds = shape.operations / rate(shape) / 1e12

    def run(self, count: int) -> float:
        return count * self.seconds


class Sleeper(Backend):
    def prepare(self, shape: Shape, layout: str, seed: int) -> Product:
        time.sleep(float(os.environ["SLEEP_S"]))
        return Sleep(shape)

    def rest(self, seconds: float) -> None:
        pass
