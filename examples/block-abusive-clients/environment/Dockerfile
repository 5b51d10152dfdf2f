FROM drillyard/base
COPY make_logs.py /tmp/
RUN python3 /tmp/make_logs.py && rm /tmp/make_logs.py
WORKDIR /root
