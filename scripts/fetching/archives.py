"""The data sets that are one archive each: Kaggle's and BARS's. Training reads them packed."""

from dataclasses import dataclass, replace

from scripts.fetching.transfer import FetchError, files_on_hugging_face, remote_at
from scripts.fetching.wanted import Wanted

KAGGLE_URL = (
    "https://go.criteo.net/criteo-research-kaggle-display-advertising-challenge-dataset.tar.gz"
)
KAGGLE_MD5 = "df9b1b3766d9ff91d5ca3eb3d23bed27"
KAGGLE_TERMS = (
    "The rows are Criteo's, under the terms of its Display Advertising Challenge. This project's "
    "license does not cover them. Read those before you use or share them: "
    "https://www.kaggle.com/c/criteo-display-ad-challenge"
)
_AVAZU_TERMS = (
    "The rows are Avazu's, under the rules of its Kaggle competition. This project's license does "
    "not cover them. Read those before you use or share them: "
    "https://www.kaggle.com/c/avazu-ctr-prediction"
)
_FRAPPE_TERMS = (
    "The rows are those of the Frappe app's authors, whose terms forbid redistribution. This "
    "project's license does not cover them. See https://huggingface.co/datasets/reczoo/Frappe_x1"
)


@dataclass(frozen=True)
class BarsSet:
    name: str
    terms: str
    # As BARS publishes them.
    train_md5: str
    valid_md5: str
    test_md5: str


BARS = {
    bars.name.lower(): bars
    for bars in (
        BarsSet(
            "Criteo_x1",
            KAGGLE_TERMS,
            "30b89c1c7213013b92df52ec44f52dc5",
            "f73c71fb3c4f66b6ebdfa032646bea72",
            "2c48b26e84c04a69b948082edae46f8c",
        ),
        BarsSet(
            "Criteo_x4",
            KAGGLE_TERMS,
            "4a53bb7cbc0e4ee25f9d6a73ed824b1a",
            "fba5428b22895016e790e2dec623cb56",
            "cfc37da0d75c4d2d8778e76997df2976",
        ),
        BarsSet(
            "Avazu_x1",
            _AVAZU_TERMS,
            "f1114a07aea9e996842c71648e0f6395",
            "d9568f246357d156c4b8030fadb8b623",
            "9e2fe9c48705c9315ae7a0953eb57acf",
        ),
        BarsSet(
            "Avazu_x4",
            _AVAZU_TERMS,
            "de3a27264cdabf66adf09df82328ccaa",
            "33232931d84d6452d3f956e936cab2c9",
            "3ebb774a9ca74d05919b84a3d402986d",
        ),
        BarsSet(
            "Frappe_x1",
            _FRAPPE_TERMS,
            "ba7306e6c4fc19dd2cd84f2f0596d158",
            "88d51bf2173505436d3a8f78f2a59da8",
            "3470f6d32713dc5f7715f198ca7c612a",
        ),
    )
}


def from_kaggle(url: str | None) -> list[Wanted]:
    file = replace(remote_at(url or KAGGLE_URL, "--url"), name="kaggle.tar.gz", md5=KAGGLE_MD5)
    return [Wanted("Kaggle", [file])]


def from_bars(bars: BarsSet, url: str | None) -> list[Wanted]:
    name, repository = f"{bars.name}.zip", f"reczoo/{bars.name}"
    file = remote_at(url, "--url") if url else files_on_hugging_face(repository).get(name)
    if file is None:
        raise FetchError(f"{repository} has no {name}. Try --url.")
    md5s = {"train.csv": bars.train_md5, "valid.csv": bars.valid_md5, "test.csv": bars.test_md5}
    return [Wanted(bars.name, [replace(file, name=name)], member_md5s=md5s)]
