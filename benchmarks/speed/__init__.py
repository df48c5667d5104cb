"""kernelmesh beside River, Vowpal Wabbit and Flower. See docs/performance.md."""
