"""The methods that the CATE paper compares, and evocell's `gp`, for 150 queries."""

import numpy as np

from benchmarks.cate.common import (
    create_parser,
    format_mean,
    format_regrets,
    open_tables,
    print_titled_header,
    search_table,
)
from benchmarks.common import print_row

SETTINGS_BY_METHOD = {
    "Random search": {"strategy": "random"},
    "Regularized evolution": {"strategy": "evolution"},
    "Local search": {"strategy": "local"},
    "DNGO": {"strategy": "dngo", "encoding": "adjacency"},
    "BANANAS": {"strategy": "predictor", "encoding": "truncated-path"},
    "arch2vec with DNGO": {"strategy": "dngo", "encoding": "arch2vec"},
    "CATE with DNGO": {"strategy": "dngo", "encoding": "cate"},
    "CATE with DNGO-LS": {"preset": "cate"},
    "`gp`": {"strategy": "gp"},
}


def main() -> None:
    arguments = create_parser(__doc__, default_seed_count=20).parse_args()
    for space_name, table in open_tables(arguments).items():
        print_titled_header(space_name, "Method", "Regret after 50", "After 150", "Test error, %")
        for method, settings in SETTINGS_BY_METHOD.items():
            result = search_table(table, trials=150, seeds=arguments.seeds, **settings)
            test_errors = result.test_error[:, -1]
            has_test_errors = np.isfinite(test_errors).all()
            test_error_text = format_mean(test_errors) if has_test_errors else "not in the table"
            print_row(method, *format_regrets(result, 50, 150), test_error_text)


if __name__ == "__main__":
    main()
