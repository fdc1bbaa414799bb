"""The page in a browser's tab, as an owner finds their way in it."""

MARKUP = "<script>document.title='run'</script><img src=x>"
KEY = "a{b}/c=%41"  # which no subprotocol of a WebSocket may hold as it is
INSECURE = "box"  # a name for loopback, which the browser does not trust as it does localhost
FOREIGN = "stranger.test"  # another, which is not the gateway's own


class Page:
    def __init__(self, tab):
        self.tab = tab

    def __getitem__(self, selector):
        return self.tab.locator(selector)

    def visit(self, host, key=None):
        self.tab.goto(host.origin)
        if key := key or host.key:
            self.tab.get_by_label("API key").fill(key)
            self.tab.keyboard.press("Enter")
        self["#hosts article"].first.wait_for()

    def host(self, name, field):
        return self[f'#hosts > [data-name="{name}"] .{field}']

    def role(self, name, field):
        return self[f'#roles > [data-name="{name}"] .{field}']

    def replica(self, role, host, field):
        return self.role(role, f'replica[data-name="{host}"] .{field}')

    def trial(self, role):
        self.role(role, "name").click()
        return self.role(role, "try")
