BLOCKS = {}


def block(name):
    def add(cls):
        BLOCKS[name] = cls
        return cls
    return add
