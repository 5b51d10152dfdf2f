#!/bin/bash
# step
python3 server.py 2>&1 | tail -n 1; cat settings.json; ls /var/lib/stock
# step
echo '{"port": 8410, "database": "/var/lib/stock/stock-v2.db"}' > settings.json
# step
nohup python3 server.py > /tmp/stock.log 2>&1 &
for _ in $(seq 100); do curl -s http://127.0.0.1:8410/count && break; sleep 0.1; done
