"""Labels and splits from directory names, such as `[SPLIT/]CLASS/.../IMAGE`."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.file_source import assign_groups_by_pattern, make_file_source
from evocell.data.readers.layouts.assignment import assign_labels_and_splits
from evocell.data.readers.masks import find_masks
from evocell.data.readers.unused_files import format_relative_path
from evocell.data.source import Example, Exclusion, Source
from evocell.data.split_names import Split, find_split_in_text, split_words
from evocell.data.text import decode_file_name

# The directories to which CVAT and Roboflow export images without an annotation.
_UNANNOTATED_DIRECTORY_NAMES = {"no_label", "unlabeled", "unlabelled"}
# Beside a class such as `torn_label`, `no_label` is a class too.
_LABEL_WORDS = {"label", "labels", "labeled", "labelled", "mislabeled", "mislabelled"}


@dataclass(frozen=True)
class ClassDirectories:
    """The images below `root`, labeled by their directories.

    Attributes:
        examples: The images that are in a class directory.
        unlabeled_examples: The images outside class directories. Their label is empty.
        warnings: Messages about `exclusions`.
        exclusions: Segmentation masks, and images that an annotation tool marked as unlabeled.
    """

    root: Path
    examples: list[Example]
    unlabeled_examples: list[Example]
    warnings: list[str] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)

    @classmethod
    def from_image_files(
        cls, root: Path, image_files: list[Path], options: ReadOptions
    ) -> ClassDirectories:
        """Detect the wrapper, split and class directories of the `image_files` below `root`.

        Raises:
            UsageError: The layout or the role of a split is ambiguous.
        """
        masks = find_masks(root, image_files)
        files = [file for file in image_files if file not in masks]
        paths = [file.parts[len(root.parts) :] for file in files]
        assignments = assign_labels_and_splits(paths, options, root)
        examples = []
        unlabeled_examples = []
        for file, (directory_name, split) in zip(files, assignments, strict=True):
            label = unicodedata.normalize("NFC", decode_file_name(directory_name or ""))
            example = Example(file, label, name=format_relative_path(file, root), split=split)
            if label:
                examples.append(example)
            else:
                unlabeled_examples.append(example)
        mask_names = [format_relative_path(file, root) for file in sorted(masks)]
        directories = cls(root, examples, unlabeled_examples)
        directories = directories._exclude(mask_names, "segmentation masks", "segmentation mask")
        return directories._exclude_unannotated_images()

    @property
    def class_names(self) -> set[str]:
        return {example.label for example in self.examples}

    def list_directories(self) -> set[Path]:
        """Return the class directories."""
        examples = {example.image.parts[:-1]: example for example in self.examples}
        directories = set()
        for example in examples.values():
            names = unicodedata.normalize("NFC", example.name).split("/")[:-1]
            if example.label in names:
                depth = len(self.root.parts) + names.index(example.label) + 1
                directories.add(Path(*example.image.parts[:depth]))
        return directories

    def with_splits(self, splits: Mapping[Path, Split]) -> ClassDirectories:
        """Return a copy whose examples without a split take the one of their file in `splits`."""
        examples = [
            example._replace(split=example.split or splits.get(example.image))
            for example in self.examples
        ]
        return replace(self, examples=examples)

    def make_source(self, group: str | Mapping[Path, str | None] | None) -> Source:
        """Return the examples as a source.

        Args:
            group: A regular expression for relative image paths, or the group of every image file.

        Raises:
            UsageError: No image is in a class directory, or `group` matches no path.
        """
        if not self.examples:
            raise self._make_no_labels_error()
        examples = self.examples
        if isinstance(group, Mapping):
            examples = [example._replace(group=group.get(example.image)) for example in examples]
        elif group:
            grouped_examples = assign_groups_by_pattern(examples, group)
            if grouped_examples is None:
                raise UsageError(
                    f"group (--group) is {group!r}, which matches no image path (one is "
                    f"{examples[0].name}); pass a regular expression such as 'patient[0-9]+'."
                )
            examples = grouped_examples
        reported = self._exclude(
            [example.name for example in self.unlabeled_examples],
            "images that are in no class directory",
            "in no class directory",
        )
        return make_file_source(self.root, examples, reported.warnings, reported.exclusions)

    def _exclude(self, names: list[str], description: str, reason: str) -> ClassDirectories:
        """Return a copy that reports `names`, which `description` denotes in the warning."""
        if not names:
            return self
        warning = f"Excluded {len(names):,} {description}, such as {names[0]}."
        return replace(
            self,
            warnings=[*self.warnings, warning],
            exclusions=[*self.exclusions, *(Exclusion(name, reason) for name in names)],
        )

    def _exclude_unannotated_images(self) -> ClassDirectories:
        class_names = self.class_names
        markers = {name for name in class_names if name.lower() in _UNANNOTATED_DIRECTORY_NAMES}
        other_classes = class_names - markers
        words = {word for name in other_classes for word in split_words(name)}
        if not markers or len(other_classes) < 2 or words & _LABEL_WORDS:
            return self
        names = [example.name for example in self.examples if example.label in markers]
        examples = [example for example in self.examples if example.label not in markers]
        description = f"images in {min(markers)}, which is not a class (rename it if it is one)"
        return replace(self, examples=examples)._exclude(names, description, "no label")

    def _make_no_labels_error(self) -> UsageError:
        directories = (example.name.rpartition("/")[0] for example in self.unlabeled_examples)
        parent = self.root / "train" if any(map(find_split_in_text, directories)) else self.root
        return UsageError(
            f"{self.root} has no class directories and no label table; create one directory per "
            f"class, such as {parent / 'cats'}, or add a CSV of file names and labels."
        )
