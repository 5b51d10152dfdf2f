#!/bin/sh
# Rewrites apt's sources as sources.list.d/$1.sources, which recipes edit by that name.
set -eu
awk '$1 == "deb" {
    sub(/\[[^]]*\]/, "")
    print "Types: deb\nURIs: " $2 "\nSuites: " $3 "\nComponents: main"
    print "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n"
}' /etc/apt/sources.list > "/etc/apt/sources.list.d/$1.sources"
rm /etc/apt/sources.list
