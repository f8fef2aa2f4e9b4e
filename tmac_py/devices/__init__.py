"""Where programs run: this machine, an emulated ARM CPU, a phone over adb or a board over ssh."""
