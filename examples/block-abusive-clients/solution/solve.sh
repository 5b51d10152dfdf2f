#!/bin/bash
# step
cat /etc/shop/policy.conf; ls /var/log/shop; head -n 3 /var/log/shop/access.log
# step
zcat -f /var/log/shop/access.log* | awk '$7 == "/login" && $9 == 401 {print $1}' | sort | uniq -c | sort -rn |
    awk '$1 > 12 && $2 != "10.0.0.5" {print $2}' > /etc/shop/blocklist
