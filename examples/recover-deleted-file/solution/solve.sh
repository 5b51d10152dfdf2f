#!/bin/bash
# step
make; git log --oneline --diff-filter=D --name-only
# step
git checkout "$(git rev-list -n 1 HEAD -- data/rates.csv)^" -- data/rates.csv
# step
git commit -qm "Restore the rates" && make
