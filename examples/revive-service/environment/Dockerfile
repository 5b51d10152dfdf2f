FROM drillyard/base
WORKDIR /opt/stock
COPY server.py .
RUN mkdir -p /var/lib/stock && sqlite3 /var/lib/stock/stock-v2.db \
    "CREATE TABLE items (name, amount); INSERT INTO items VALUES ('bolt', 410), ('nut', 377), ('washer', 95)"
RUN echo '{"port": 8140, "database": "/var/lib/stock/stock.db",}' > settings.json
