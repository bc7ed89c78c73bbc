"""From a camera's other files and windows, to the attenuation map and the scatter of a scan."""
