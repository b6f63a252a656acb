"""Which generator a folder or a table's value names."""

import re
from functools import lru_cache

from aigibench.data.names import label_of

# As ForenSynths, GenImage and their copies on the Hub spell them.
_SPELLINGS = {
    "sd14": r"sd_?v?_?1?_?4|stable_diffusion_v_?1_4",
    "sd15": r"sd_?v?_?1?_?5|stable_diffusion_v_?1_5",
    **{
        name: name
        for name in (
            *("adm", "biggan", "glide", "midjourney", "vqdm", "wukong", "progan", "stylegan"),
            *("stylegan2", "cyclegan", "stargan", "gaugan", "crn", "imle", "seeingdark", "san"),
            *("deepfake", "whichfaceisreal"),
        )
    },
}


@lru_cache(maxsize=4096)
def known(origin: str) -> str | None:
    """The generator of the two large datasets that the deepest folder of `origin` names."""
    for folder in reversed(origin.split("/")):
        words = re.sub(r"[^a-z0-9]+", "_", folder.lower())
        for name, spelling in _SPELLINGS.items():
            if re.fullmatch(rf"(imagenet_(ai_\d+_)?)?({spelling})(_imagenet)?", words):
                return name
    return None


@lru_cache(maxsize=4096)
def name_of(origin: str) -> str:
    """A known generator, or else the first folder that names no class."""
    free = (folder for folder in origin.split("/") if label_of(folder) is None and folder != "data")
    return known(origin) or next(free, "")
