"""Reads a JSON list of paths, and prints what detect-secrets finds in each with its default rules, offline."""

import json
import sys

from detect_secrets.core.scan import scan_file
from detect_secrets.settings import default_settings

with default_settings() as settings:
    # This filter would send what it finds to the service that issued it.
    settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
    found = [[(secret.line_number, secret.secret_value) for secret in scan_file(path)] for path in json.load(sys.stdin)]
json.dump(found, sys.stdout)
