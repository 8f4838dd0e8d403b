"""A product's record, under the field names of all three editions."""

from collections.abc import Iterable
from typing import Any, cast

from msgspec import Struct, defstruct, field

_LINK_NAMES = {"also_buy": "also_bought", "also_view": "also_viewed"}

Text = str | list[str] | None


class ProductImage(Struct, gc=False):
    variant: str | None = None
    hi_res: str | None = None
    large: str | None = None


class Product(Struct, gc=False):
    asin: str = ""
    parent_asin: str = ""
    title: str | None = None
    brand: str | None = None
    store: str | None = None
    description: Text = None
    feature: Text = None
    features: Text = None
    category: list[str] | None = None
    categories: list[str | list[str]] | None = None
    main_cat: str | None = None
    main_category: str | None = None
    related: Struct | None = None
    large_images: Text = field(default=None, name="imageURLHighRes")
    small_images: Text = field(default=None, name="imageURL")
    image: Text = None
    only_image: Text = field(default=None, name="imUrl")
    images: list[ProductImage] | dict[str, list[str | None]] | None = None

    def __post_init__(self) -> None:
        if not (self.asin or self.parent_asin):
            raise ValueError("it has no asin")

    def links(self, kinds: Iterable[str]) -> str:
        """The ASINs in the lists that `link_kinds` names, divided by spaces."""
        asins: list[str] = []
        for kind in kinds:
            asins += getattr(self.related or self, kind) or ()
        return " ".join(asins)

    def category_paths(self) -> list[list[str]]:
        if not self.categories:
            return [self.category] if self.category else []
        paths = [path for path in self.categories if isinstance(path, list)]
        return paths or [[name for name in self.categories if isinstance(name, str)]]

    def best_image(self) -> str | None:
        urls = self.large_images or self.small_images or self.image or self.only_image
        url = (urls if isinstance(urls, str) else urls[0]) if urls else self._main_image()
        return url or None

    def _main_image(self) -> str | None:
        if not self.images:
            return None
        if isinstance(self.images, dict):  # as Hugging Face's loader exports them
            columns = (self.images.get(name, []) for name in ("variant", "hi_res", "large"))
            images = [ProductImage(*cells) for cells in zip(*columns, strict=False)]
        else:
            images = self.images
        ranked = sorted(images, key=lambda image: image.variant != "MAIN")
        return next((url for p in ranked if (url := p.hi_res or p.large)), None)


def link_kinds(chosen: Iterable[str]) -> list[str]:
    """The chosen kinds of link, each once, by their names of 2014."""
    return sorted({_LINK_NAMES.get(kind, kind) for kind in chosen})


def with_links(kinds: Iterable[str]) -> type[Product]:
    """A `Product` that has only these lists of links: skipping the others saves much time."""
    lists: list[Any] = [(kind, list[str] | None, None) for kind in kinds]
    related = defstruct("Related", lists, gc=False)
    fields = [*lists, ("related", related | None, None)]
    names_of_2018 = {old: new for new, old in _LINK_NAMES.items()}
    return cast(type[Product], defstruct("Product", fields, bases=(Product,), rename=names_of_2018))
