"""One module a device, each speaking that device's own protocol."""
