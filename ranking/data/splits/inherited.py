"""The former name of `EarlierRun`."""

from ranking.data.splits.earlier_run import EarlierRun


class Inherited:
    like = staticmethod(EarlierRun.of_description)
