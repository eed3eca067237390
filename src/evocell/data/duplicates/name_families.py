"""Families: sets of images whose file names suggest one source.

A family is a list of image indices in natural order. The names of a certain family suffice to
group it. A probable family must not be contradicted by its content, and a possible one must be
confirmed by it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from evocell.data.duplicates.naming import Convention, ParsedName, parse_name

type Family = list[int]

# Names that divide a class into fewer families than this describe the class, not its sources.
_MIN_FAMILIES_PER_CLASS = 3
# A family up to this size is also certain if it includes its original.
_MAX_SMALL_FAMILY_SIZE = 12
# If more than this fraction of file names recur within a scope, the numbering restarts there.
_MAX_RECURRING_FRACTION = 0.05


class NameIndex:
    """The parsed `names` of a data set, and their class indices `labels`."""

    def __init__(self, names: Sequence[str], labels: Sequence[int]) -> None:
        self._labels = labels
        parsed = {index: name for index, name in enumerate(map(parse_name, names)) if name}
        self._names = dict(
            sorted(parsed.items(), key=lambda item: (_get_sort_key(item[1]), names[item[0]]))
        )

    def list_certain_copies(self) -> list[Family]:
        """Return the families of one source image that their names alone establish."""
        return self._list_roboflow_copies(is_generic=False) + self._list_marked_copies()

    def list_probable_copies(self) -> list[Family]:
        """Return the families that would be certain if their source's name were less common."""
        return self._list_roboflow_copies(is_generic=True)

    def list_certain_clips(self) -> list[Family]:
        """Return the frames of every named clip."""
        frames = [index for index, name in self._names.items() if name.clip]
        get_scope = self._select_scope(frames)
        clips = _group(frames, lambda index: (get_scope(index), self._names[index].clip))
        return self.select_numerous(clips)

    def list_possible_families(self) -> list[list[Family]]:
        """Return the possible families of every convention, and then the numbered sequences."""
        names = self._names
        families_by_convention = [
            _group(self._select_with_originals(convention), lambda index: names[index].source)
            for convention in Convention
        ]
        counted = self._select_with_originals(Convention.COUNTER)
        numbered = [index for index, name in names.items() if name.sequence is not None]
        return [
            *families_by_convention,
            _group(counted, lambda index: (self._get_location(index), names[index].source)),
            _group(numbered, lambda index: (self._labels[index], names[index].sequence)),
            _group(numbered, lambda index: (self._get_location(index), names[index].sequence)),
        ]

    def select_numerous(self, families: list[Family]) -> list[Family]:
        """Return those `families` that have a class in common with enough other `families`."""
        label_sets = [{self._labels[index] for index in family} for family in families]
        family_counts = Counter(label for labels in label_sets for label in labels)
        return [
            family
            for family, labels in zip(families, label_sets, strict=True)
            if max(family_counts[label] for label in labels) >= _MIN_FAMILIES_PER_CLASS
        ]

    def _list_roboflow_copies(self, *, is_generic: bool) -> list[Family]:
        """Roboflow writes equally many copies of every source, and sources may share a name."""
        names = self._names
        exported = [index for index in names if names[index].convention is Convention.ROBOFLOW]
        # A larger family than most has several sources. In an export without copies, that is any.
        sizes = Counter((self._labels[index], names[index].source) for index in exported)
        size_counts = Counter(sizes.values())
        common_sizes = [size for size, count in size_counts.items() if count > 1]
        copy_count = max(common_sizes, key=lambda size: (size * size_counts[size], size), default=1)
        selected = [index for index in exported if names[index].is_generic == is_generic]
        families = []
        # If the copies were split after the export, those of one source are in several directories.
        for get_scope in (self._get_location, self._labels.__getitem__):
            scoped_families = _group(selected, partial(self._get_source_key, get_scope))
            families += self.select_numerous(
                [family for family in scoped_families if len(family) <= copy_count]
            )
        return families

    def _get_source_key(self, get_scope: Callable[[int], Hashable], index: int) -> Hashable:
        return get_scope(index), self._names[index].source

    def _list_marked_copies(self) -> list[Family]:
        names = self._names
        indices = self._select_with_originals(Convention.COPY)
        get_scope = self._select_scope(indices)

        def get_key(index: int) -> Hashable:
            scope = self._get_location(index) if names[index].is_generic else get_scope(index)
            return scope, names[index].source

        families = []
        small_families = []
        for family in _group(indices, get_key):
            original_count = sum(names[index].convention is None for index in family)
            if original_count > 1:
                continue
            families.append(family)
            if original_count and len(family) <= _MAX_SMALL_FAMILY_SIZE:
                small_families.append(family)
        return small_families + self.select_numerous(families)

    def _select_with_originals(self, convention: Convention) -> list[int]:
        """Return the images of `convention`, and the unmarked images that they are named after."""
        names = self._names
        sources = {name.source for name in names.values() if name.convention is convention}
        return [
            index
            for index, name in names.items()
            if name.source in sources and name.convention in (convention, None)
        ]

    def _select_scope(self, indices: list[int]) -> Callable[[int], Hashable]:
        """Return the widest scope in which the names at `indices` are unique."""
        scopes: list[Callable[[int], Hashable]] = [lambda index: None, self._labels.__getitem__]
        name_count = len({(self._get_location(i), self._names[i].stem) for i in indices})
        for get_scope in scopes:
            distinct_names = {(get_scope(index), self._names[index].stem) for index in indices}
            if len(distinct_names) >= (1 - _MAX_RECURRING_FRACTION) * name_count:
                return get_scope
        return self._get_location

    def _get_location(self, index: int) -> Hashable:
        return self._labels[index], self._names[index].directory


def _get_sort_key(name: ParsedName) -> tuple[str, int, int, str, str]:
    return name.sequence or name.source, name.number, len(name.stem), name.stem, name.directory


def _group(indices: Iterable[int], get_key: Callable[[int], Hashable]) -> list[Family]:
    """Return the families of several `indices` that have the same key."""
    families = defaultdict[Hashable, Family](list)
    for index in indices:
        families[get_key(index)].append(index)
    return [family for family in families.values() if len(family) > 1]
