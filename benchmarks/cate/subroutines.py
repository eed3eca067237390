"""Each of the twelve encodings in each NAS subroutine: regret in points after 100 queries."""

from benchmarks.cate.common import (
    create_parser,
    format_regrets,
    open_tables,
    print_titled_header,
    search_table,
)
from benchmarks.common import print_row
from evocell.encodings.registry import LEARNED_ENCODINGS, STRUCTURAL_ENCODINGS

STRATEGIES = ("random", "evolution", "local", "predictor", "gp", "dngo")
QUERY_COUNT = 100
# As in the published comparison: 10 random queries first, then 10 per fit of a surrogate model.
SETTINGS = {"trials": QUERY_COUNT, "initial": 10, "batch": 10}


def main() -> None:
    arguments = create_parser(__doc__, default_seed_count=10).parse_args()
    for space_name, table in open_tables(arguments).items():
        print_titled_header(space_name, "Encoding", *(f"`{strategy}`" for strategy in STRATEGIES))
        for encoding in (*STRUCTURAL_ENCODINGS, *LEARNED_ENCODINGS):
            cells = []
            for strategy in STRATEGIES:
                result = search_table(
                    table, strategy=strategy, encoding=encoding, seeds=arguments.seeds, **SETTINGS
                )
                cells += format_regrets(result, QUERY_COUNT)
            print_row(f"`{encoding}`", *cells)


if __name__ == "__main__":
    main()
