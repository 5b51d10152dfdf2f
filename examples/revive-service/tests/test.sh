#!/bin/bash
# For Harbor. drillyard runs test_final_state.py itself.
mkdir -p /logs/verifier
echo 0 > /logs/verifier/reward.txt
if python3 -I -m pytest -q -c /dev/null --noconftest -p no:cacheprovider /tests/test_final_state.py; then
    echo 1 > /logs/verifier/reward.txt
fi
