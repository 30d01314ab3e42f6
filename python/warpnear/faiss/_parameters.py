"""The settings of one search."""

from typing import ClassVar, NamedTuple, TypeVar

from ._selectors import IDSelector, IDSelectorAnd, selector
from ._settings import Fixed, Options


class SearchParameters(Options):
    _settings: ClassVar[tuple[str, ...]] = ("sel",)
    sel: IDSelector | None = None


class SearchParametersIVF(SearchParameters):
    _settings = ("sel", "nprobe")
    nprobe = 1
    max_codes = Fixed(0)
    quantizer_params = Fixed(None)


class IVFPQSearchParameters(SearchParametersIVF):
    scan_table_threshold = Fixed(0)
    polysemous_ht = Fixed(0)


class IVFRaBitQSearchParameters(SearchParametersIVF):
    qb = Fixed(0)
    centered = Fixed(False)


class SearchParametersHNSW(SearchParameters):
    _settings = ("sel", "efSearch")
    efSearch = 16
    check_relative_distance = Fixed(True)
    bounded_queue = Fixed(True)


class IndexRefineSearchParameters(SearchParameters):
    _settings = ("sel", "k_factor", "base_index_params")
    k_factor = 1.0
    base_index_params: SearchParameters | None = None


class SearchParametersPreTransform(SearchParameters):
    _settings = ("sel", "index_params")
    index_params: SearchParameters | None = None


Own = TypeVar("Own", bound=SearchParameters)


class Request(NamedTuple):
    """The parameters that reach an index, and the selector of its own ids."""

    params: SearchParameters | None = None
    sel: IDSelector | None = None

    def within(self, params: SearchParameters | None) -> "Request":
        """The request for an index that gets these parameters. Both selectors hold."""
        if params is None:
            return Request(None, self.sel)
        if not isinstance(params, SearchParameters):
            raise TypeError(f"the params are a {type(params).__name__}; supply SearchParameters")
        if params.sel is None or self.sel is None:
            return Request(params, self.sel if params.sel is None else selector(params.sel))
        return Request(params, IDSelectorAnd(self.sel, params.sel))

    def own(self, kind: type[Own], index: object) -> Own | None:
        """The parameters if they say more than a selector does. Another kind of index's are refused."""
        if self.params is None or type(self.params) is SearchParameters:
            return None
        if kind is SearchParameters or not isinstance(self.params, kind):
            raise RuntimeError(
                f"{type(index).__name__} has no use for {type(self.params).__name__}; supply {kind.__name__}"
            )
        return self.params
