"""kernelmesh beside River, Vowpal Wabbit and Flower. See docs/results/performance.md."""
