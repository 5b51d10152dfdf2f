FROM drillyard/base
WORKDIR /srv/billing
RUN <<'EOF'
set -e
git init -qb main
git config user.name billing && git config user.email billing@localhost
save() { git add -A && git commit -qm "$1"; }
mkdir data
printf 'total.txt: data/rates.csv\n\tawk -F, '"'"'{sum += $$2} END {print sum}'"'"' $< > $@\n' > Makefile
echo total.txt > .gitignore
printf 'basic,10\npro,25\n' > data/rates.csv && echo draft > data/old.csv && save "Add the rates"
printf 'basic,12\npro,25\nteam,80\n' > data/rates.csv && save "Add the team plan"
rm data/*.csv && save "Remove unused data"
echo "Run make." > README && save "Add a README"
EOF
