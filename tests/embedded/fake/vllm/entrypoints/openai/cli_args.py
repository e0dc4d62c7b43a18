def make_arg_parser(parser):
    parser.add_argument("--model")
    parser.add_argument("--max-model-len", type=int, default=1024)
    return parser
