"""NAS-Bench-101 (Ying et al., 2019): graphs of up to 7 vertices and 9 edges."""
