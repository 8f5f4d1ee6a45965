"""A seeded slice of the nightly sweep, with a test for each op. `OPINFO_SEED` picks another slice."""

import os
import random
import unittest

from parameterized import parameterized

from torchlib.testing import reach
from torchlib.testing.catalog import Catalog
from torchlib.testing.reports import text
from torchlib.testing.results import Run
from torchlib.testing.settings import DTYPES, Settings
from torchlib.testing.trial import Task
from torchlib.testing.workers import Pool

CATALOG = Catalog.discover()
PAIRS = CATALOG.pairs(["*"], DTYPES, ["static"])
SEED = int(os.environ.get("OPINFO_SEED", 0))


def slice_of(op):
    """Two samples in float32, two extreme ones in any dtype, and for one op in three a dynamic one."""
    chance = random.Random(f"{SEED} {op}")
    pairs = [pair for pair in PAIRS if pair.op == op]
    first = next((pair for pair in pairs if pair.dtype == "float32"), pairs[0])
    yield Task(first, Settings(seed=SEED, samples=2))
    yield Task(chance.choice(pairs)._replace(mode="extreme"), Settings(seed=SEED, samples=2))
    if chance.random() < 1 / 3:
        yield Task(first._replace(mode="dynamic"), Settings(seed=SEED, samples=1))


class TestOpDb(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.pool = cls.enterClassContext(Pool(CATALOG))

    @parameterized.expand(
        dict.fromkeys(pair.op for pair in PAIRS),
        name_func=lambda test, _, given: f"{test.__name__}_{given.args[0].replace('.', '_')}",
    )
    def test_matches_eager(self, op):
        run = Run(Settings(seed=SEED), list(self.pool.run(slice_of(op))))
        self.assertTrue(run.ok, "\n" + "\n".join(text.failures(run)))

    def test_every_overload_is_reached(self):
        missed = reach.unreached(self.pool, reach.overloads(["torchlib.ops."]), PAIRS, Settings())
        self.assertFalse(missed, "add samples in torchlib/testing/opinfos/ for:\n" + "\n".join(missed))
