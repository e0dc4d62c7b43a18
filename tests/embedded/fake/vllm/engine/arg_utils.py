class AsyncEngineArgs:
    @staticmethod
    def from_cli_args(args):
        return args
